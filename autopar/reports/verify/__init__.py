"""`autopar explain --verify`: compares a decorated call with the plain one."""
