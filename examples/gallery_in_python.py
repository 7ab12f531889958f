"""Enrol people and name a photo: python examples/gallery_in_python.py MEMBERS PHOTO"""

import sys

from transferface import Gallery

gallery = Gallery("example.db")
for outcome in gallery.enroll(sys.argv[1], consent="signed the form"):
    if outcome.status == "refused":
        print(outcome.path, outcome.reason)

for face in gallery.identify(sys.argv[2]).faces:
    print(face.name or "unknown", "at", face.box)
