# Sourced with `here` set. Puts a release build of the package, and $here/requirements.txt, in the
# virtualenv `venv`, and puts that on PATH.
root=$(realpath "$here/../../..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
venv=$target/bench-python
PATH=$venv/bin:$PATH:$target/debian/bin
export PATH CARGO_TARGET_DIR=$target PYTHONPATH=$root/tests/bench
cd "$root"

{
    [[ -x $venv/bin/pip ]] || python3 -m venv --clear "$venv"
    install=("$venv/bin/pip" install --quiet --disable-pip-version-check)
    "${install[@]}" --requirement "$here/requirements.txt"
    cargo build --quiet --release --locked --package ratezone-daemon --bins
    rm -rf "$venv/wheels"
    # maturin talks even when it is told to be quiet.
    said=$(RATEZONE_PREBUILT_COMMANDS=$target/release \
        maturin build --quiet --release --locked --out "$venv/wheels" 2>&1) || {
        echo "$said"
        exit 1
    }
    "${install[@]}" --force-reinstall --no-deps "$venv"/wheels/*.whl
} >&2
