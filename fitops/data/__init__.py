"""The batch, its noise, and the one boundary where users' containers become arrays."""
