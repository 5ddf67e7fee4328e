"""Checks of a delivery before it is learned. The live version has seen none of its rows, so it can tell what broke."""
