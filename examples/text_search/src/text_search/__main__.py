import sys

from . import search

if len(sys.argv) < 3:
    sys.exit("usage: python -m text_search QUERY TEXT...")
for similarity, text in search(sys.argv[1], sys.argv[2:]):
    print(f"{similarity:5.2f}  {text}")
