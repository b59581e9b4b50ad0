"""Turns packed words into floats, in registers.

Each code's module has an `unpack`, from words [rows, words] to their values in the order of the
lanes, less any zero points, which are the lowest bytes of words [rows, 1]. With an empty `VENDOR`,
no instruction is specific to a card.

Decoding is bound by these instructions as much as by memory, so they are few.
"""
