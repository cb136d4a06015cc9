"""Turns a graph into a program, in a process of its own."""
