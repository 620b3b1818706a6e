"""The program that runs in a job's pods, beside the training.

It is run by the image's own Python, so it uses only the standard library of 3.8 and later, and
nothing else of Drawbar. `start.sh` finds that Python, `supervisor` is the command's parent, and
`agent`, a second process that may fail without harm, does all the rest.
"""
