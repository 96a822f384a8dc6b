"""The cube itself: its model, its store and its views.

schema, series, tags, kinds, timeline/    what a reading is, and when
batch, ingest, enrolment                  how readings come in
store/                                    where they are kept
views/, sql/, events/                     queries: `specs`, each bound as a `plan`
tables, repair, retention                 results that are kept, and readings that are not
editing/                                  deleting, relabelling and renaming
"""
