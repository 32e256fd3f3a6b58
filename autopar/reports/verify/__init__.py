"""Differential testing for `autopar explain --verify`: a decorated call against the plain one."""
