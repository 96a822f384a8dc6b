"""Calendar arithmetic, with no data in it. Times are microseconds since 1970 UTC.

Each module builds on those above it.

    durations   lengths of time, such as "5min" and "1mo"
    zones       local days, and where they begin
    spans       stretches of time, and sets of them
    slices      the span that a user's time slice means
    clock       the time by the clock
    grid        numbered steps of one duration: ticks, and the starts of cells
    windows     tumbling, sliding and landmark cells on a grid
"""
