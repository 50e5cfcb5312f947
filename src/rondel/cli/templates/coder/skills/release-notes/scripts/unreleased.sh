#!/bin/sh
# Prints the lines of the first section of CHANGES.md.
awk '/^## / { section++; next } section == 1 && NF' CHANGES.md
