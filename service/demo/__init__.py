"""A simulated data centre, and a tour of the cube on its readings.

`data_centre` makes the data, with its faults. `tour` ingests it and words what `findings` asks of
the cube, and `live` keeps feeding it. `rehearsal` shortens a first run.
"""
