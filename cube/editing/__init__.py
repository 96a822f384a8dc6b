"""Changes to what a cube already holds.

delete, relabel, rename, attributes    each turns a user's call into a `moves.Move`
readings, synopses, cuboids, rows      each carries one kind of stored data along with a move
rebuilding                             computes again the expired cells that a move splits
settings                               `alter` and `declare`, which move nothing
"""
