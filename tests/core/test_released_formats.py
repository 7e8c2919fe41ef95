"""What earlier releases stored still opens."""

import json

import safetensors.numpy

from magic_vdb import Calibration, Compressor
from magic_vdb.compression.method import QueryTokens
from magic_vdb.store import Manifest

MANIFEST_1 = (
    '{"version":1,"state":"live","layout":"multivector","keep_originals":true,"fields":{"":{"dim":128,"metric":"cosine"}},'
    '"compressor":{"keep":0.1,"facets":null,"method":{"name":"ward"}},"model":null,"calibration":null,"skip_payload":[]}'
)


def test_a_version_1_manifest():
    manifest = Manifest.parse(MANIFEST_1, "c")
    assert (manifest.compressor, manifest.page_key, manifest.build) == (Compressor().settings, (), 0)
    assert Manifest.parse(manifest.text(), "c") == manifest.but(version=3)


def test_a_calibration_without_signatures(calibration):
    calibration = Calibration(QueryTokens(*calibration.tokens[:3]))
    header = {"version": 1} | {
        key: getattr(calibration, key) for key in ("model", "dim", "method", "scores", "fingerprint")
    }
    opened = Calibration.from_bytes(
        safetensors.numpy.save(dict(list(calibration.tokens._asdict().items())[:3]), {"magic_vdb": json.dumps(header)})
    )
    assert (opened.fingerprint, opened.used([calibration.tokens.pool])) == (calibration.fingerprint, [])
