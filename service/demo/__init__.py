"""A simulated data centre, and a tour of the cube on its readings.

`data_centre`, `faults` and `alarms` make the data. `tour` ingests it and words what `findings` asks
of the cube, and `live` keeps feeding it.
"""
