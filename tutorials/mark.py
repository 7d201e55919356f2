"""Grade submissions: python tutorials/mark.py SUBMISSIONS [--week N]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from course.grading import main

    main()
