"""A package index of our own: a folder of wheels, which real pip lists and installs."""

import hashlib
import inspect
import os
import sysconfig
import venv


def write_wheel(folder, name, version, code="", requires=(), files=None):
    import zipfile

    info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = (files or {f"{name}.py": f"VERSION = {version!r}\n{code}"}) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{file}", "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return file


def project(name, code):
    """Files that pip can build with nothing to download."""
    build = f"def build_wheel(to, *_, **__): return write_wheel(to, {name!r}, '0', {code!r})"
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    return {"pyproject.toml": settings, "backend.py": inspect.getsource(write_wheel) + build}


def use_index(folder, monkeypatch):
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    settings = {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": folder, "COMPILE": "0"}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))


def activate_new_environment(folder, monkeypatch):
    """An empty one, which borrows our pip and pytest. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")
    return site


def write_pages(folder):
    """Makes a folder of wheels a simple index too, with a page for each project."""
    pages = {}
    for wheel in sorted(folder.glob("*.whl")):
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        link = f'<a href="../{wheel.name}#sha256={digest}">{wheel.name}</a>'
        pages.setdefault(wheel.name.split("-")[0].lower().replace("_", "-"), []).append(link)
    for name, links in pages.items():
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "index.html").write_text("<!DOCTYPE html>\n" + "\n".join(links))
