"""Makes the README's picture: python docs/screenshot.py REPORT PICTURE"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

report, picture = sys.argv[1:]
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(Path(report).resolve().as_uri())
    page.screenshot(path=picture)
