"""Write the students' copy of the project: python tutorials/handout.py DIR [--week N]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from course.handout import main

    main()
