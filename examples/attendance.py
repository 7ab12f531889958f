"""Log who is in each photo, through a running `transferface serve`.

    TRANSFERFACE_TOKEN=... python examples/attendance.py http://127.0.0.1:8765 PHOTO...

For a camera at a door, `transferface watch` and the page's Check-in view do more.
"""

import json
import os
import sys
from datetime import datetime
from pathlib import Path
from urllib.request import Request, urlopen

server, *photos = sys.argv[1:]
headers = {"Authorization": f"Bearer {os.environ['TRANSFERFACE_TOKEN']}"}
for photo in photos:
    with urlopen(Request(f"{server}/api/identify", Path(photo).read_bytes(), headers)) as response:
        for face in json.load(response)["faces"]:
            print(datetime.now().isoformat(timespec="seconds"), face["name"] or "(unknown)")
