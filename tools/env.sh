# shellcheck shell=bash
# Source this to get a Python that has Ballast: the active one if it does, else tools/venv, which is
# built on first use.

_tools=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# An installed Ballast has its command. The clone's sources and build leftovers, which Python may see, have not.
if _programs=$(python3 -c '
import importlib.metadata, os, sys
copies = importlib.metadata.distributions(name="ballast-ctc")
command = next(file.locate() for copy in copies for file in copy.files or [] if file.name == "ballast")
print(os.path.dirname(sys.executable), os.path.dirname(os.path.abspath(command)), sep=":")' 2> /dev/null); then
  export PATH=$_programs:$PATH
else
  "$_tools/install.sh" || return
  export PATH=$_tools/venv/bin:$PATH
fi
unset _tools _programs
