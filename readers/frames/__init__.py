"""Tables that are already in memory, as sources. xarray objects go by way of Arrow tables."""
