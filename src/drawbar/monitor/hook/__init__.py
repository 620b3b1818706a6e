"""The code that runs inside each of the user's Python processes.

It must leave no mark on the program. It imports no framework, and nothing at all once the program
has begun, since that could run a file of the user's or change `sys.modules` under a loop. So these
files are loaded by `start.py`, and not imported. It reads files, lines and function names, and
what progress bars show, but never the program's variables.
"""
