#!/bin/sh
# Lambda Web Adapter runs this in place of the Python runtime, which cannot stream, and forwards each call to the port.
exec python3 -m main
