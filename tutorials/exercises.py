"""Check your answers: python tutorials/exercises.py [NAME ...]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from course.self_check import main

    main()
