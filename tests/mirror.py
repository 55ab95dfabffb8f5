"""A server on this machine, and the published files in small, under their names and layouts."""

import contextlib
import gzip
import http.server
import io
import json
import pickle
import tarfile
import threading
import zipfile

import numpy as np

LIP6 = "2018-04-27_bottom-up-attention_fixed_36"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path[1:] in self.server.files else 404)
        self.send_header("Content-Length", str(len(self.server.files.get(self.path[1:], b""))))
        self.end_headers()

    def do_GET(self):
        server = self.server
        fault = server.faults.pop(0) if server.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        server.asked.append(self.path[1:])
        if self.path[1:] not in server.files:
            return self.send_error(404)
        start *= fault != "ignores ranges"
        body = server.files[self.path[1:]][start:]
        body = {
            "page": b"<html>Sign in</html>",
            "mislabelled page": b"<html>",
            "corrupt": body[:-5] + b"#####",
        }.get(fault, body)
        self.send_response(fault if isinstance(fault, int) else 206 if start else 200)
        self.send_header(
            "Content-Type", "text/html" if fault == "page" else "application/octet-stream"
        )
        self.send_header("Content-Range", f"bytes {start}-/*")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:20_000] if fault == "cuts" else body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(files):
    """Serves files by name. Each of the server's `faults` spoils one reply."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.starts, server.asked = dict(files), [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, contents in members.items():
            file.writestr(name, contents)
    return data.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as file:
        for name, contents in members.items():
            (entry := tarfile.TarInfo(name)).size = len(contents)
            file.addfile(entry, io.BytesIO(contents))
    return data.getvalue()


def lip6_archive(features):
    """Returns LIP6's archive of these features by name. NumPy's files stand in for PyTorch's."""
    members = {}
    for name, values in features.items():
        np.savez(data := io.BytesIO(), pooled_feat=values, norm_rois=np.full((len(values), 4), 0.5))
        members[f"{LIP6}/{name}.jpg.pth"] = data.getvalue()
    return tarred(members)


def _unpacked(path):
    return gzip.decompress(path.read_bytes())


def vqa_files(data, images=48):
    """Returns real VQA v2 questions on a few photographs, with every kind of features."""
    subset = data / "vqa_v2_val_subset"
    records = {
        kind: json.loads(_unpacked(subset / f"v2_{stem}_val2014_{kind}.json.gz"))[kind]
        for kind, stem in (("questions", "OpenEnded_mscoco"), ("annotations", "mscoco"))
    }
    counts = np.unique([row["image_id"] for row in records["questions"]], return_counts=True)
    chosen = counts[0][np.argsort(-counts[1], kind="stable")[:images]].tolist()
    regions = _unpacked(data / "bottom_up/train2014_obj36.tsv.gz").decode().splitlines()
    coco = json.loads(_unpacked(data / "coco_objects/instances_val2014.json.gz"))
    files, instances, test_ids = {}, {}, {}
    for part, ids in (("train", chosen[::2]), ("val", chosen[1::2])):
        for kind, stem in (("questions", "OpenEnded_mscoco"), ("annotations", "mscoco")):
            rows = [row for row in records[kind] if row["image_id"] in ids]
            files[f"v2_{kind.title()}_{part.title()}_mscoco.zip"] = zipped(
                {f"v2_{stem}_{part}2014_{kind}.json": json.dumps({kind: rows})}
            )
        test_ids |= {row["question_id"]: row["answer_type"] for row in rows[::3]}
        names = {number: f"COCO_{part}2014_{number:012}" for number in ids}
        photos = {n: data / f"coco_val2014_224/COCO_val2014_{n:012}.jpg" for n in ids}
        files[f"{part}2014.zip"] = zipped(
            {f"{part}2014/{names[n]}.jpg": photos[n].read_bytes() for n in ids}
        )
        lines = (names[n] + "\t" + regions[n % 10].partition("\t")[2] + "\r\n" for n in ids)
        files[f"{part}2014_obj36.zip"] = zipped({f"{part}2014_obj36.tsv": "".join(lines)})
        instances[f"annotations/instances_{part}2014.json"] = json.dumps(
            {
                "categories": coco["categories"],
                "images": [row for row in coco["images"] if row["id"] in names],
                "annotations": [row for row in coco["annotations"] if row["image_id"] in names],
            }
        )
    vectors = _unpacked(data / "glove/glove.6B.300d.slice.txt.gz")
    return files | {
        "annotations_trainval2014.zip": zipped(instances),
        "glove.6B.zip": zipped({"glove.6B.50d.txt": "a 0", "glove.6B.300d.txt": vectors}),
        "qid2type_cpv2.json": json.dumps(test_ids).encode(),
    }


def _pairs(path, premise, hypothesis, label, count):
    header, *rows = (line.split("\t") for line in _unpacked(path).decode().splitlines())
    places = [header.index(name) for name in (premise, hypothesis, label)]
    keys = "sentence1", "sentence2", "gold_label"
    pairs = (dict(zip(keys, (row[i] for i in places), strict=True)) for row in rows[:count])
    return [json.dumps(pair) + "\n" for pair in pairs]


def text_files(data, count=64):
    """Returns the start of each file of MNLI, HANS and SQuAD."""
    train = _pairs(data / "mnli/train_20k.tsv.gz", "sentence1", "sentence2", "label", count)
    dev = _pairs(data / "mnli/dev_matched.tsv.gz", "premise", "hypothesis", "gold_label", count)
    splits = {"train": train, "dev_matched": dev[::2], "dev_mismatched": dev[1::2]}
    members = {f"multinli_1.0/multinli_1.0_{s}.jsonl": "".join(rows) for s, rows in splits.items()}
    header, *hans = _unpacked(data / "hans/heuristics_evaluation_set.txt.gz").splitlines(True)
    files = {"multinli_1.0.zip": zipped(members)}
    files["heuristics_evaluation_set.txt"] = b"".join([header, *hans[::500]])
    for split in ("matched", "mismatched"):
        for path in (data / f"mnli/hard_{split}").iterdir():
            start = b"".join(path.read_bytes().splitlines(True)[:count])
            files[f"MNLI{split.title()}HardWithHardTest/{path.name}"] = start
    for split, name in (("train", "train-v1.1.head"), ("dev", "dev-v1.1")):
        squad = json.loads(_unpacked(data / f"squad/{name}.json.gz"))
        files[f"{split}-v1.1.json"] = json.dumps(squad | {"data": squad["data"][:1]}).encode()
    ids = json.loads((data / "squad/valid_1st.json").read_text())
    return files | {"valid_1st.p": pickle.dumps(ids, 3)}
