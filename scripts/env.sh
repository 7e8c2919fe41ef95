# Sourced by the other scripts: makes .venv when needed, and puts it on PATH. $1 names the extra to install.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
installed="$root/.venv/installed-$1"
[ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
export PATH="$root/.venv/bin:$PATH"
if ! cmp -s "$root/pyproject.toml" "$installed"; then
    echo "Installing magic-vdb[$1] into $root/.venv" >&2
    # The torch release that the tests are run on.
    pip install --quiet "torch==2.13.0" --editable "$root[$1]" >&2
    cp "$root/pyproject.toml" "$installed"
fi
