"""Works out a cube for some files, and the options of the ordinary ingests that fill it.

`stages.infer` is the way in. It reads the files just as `ingest` does, and gives a `recipe`.

    profiles    what each file's columns hold, once `headers` has settled their names
    layouts     readings or events, wide or long, and with what clock
    draft       holds what the stages find, and a sample of every series, read with those options
    hierarchy   which labels identify a series in the sample, how they nest, and the tick
    labels      further labels from paths and look-up tables, and the levels
"""
