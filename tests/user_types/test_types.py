import subprocess
import sys
from pathlib import Path


def test_both_apis_type_check_for_their_users(tmp_path):
    program = Path(__file__).with_name("program.py")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--config-file=", str(program)]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
