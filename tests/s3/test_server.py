"""The server, on a table and images in a bucket."""

from pictures import blobs, encoded
from serving import serving

from cbir_spark import ImageIndex


def test_a_bucket_is_served_and_followed(s3, tmp_path):
    first, twin = (s3.put(f"served/{name}.jpg", encoded(blobs(1))) for name in "ab")
    index = ImageIndex.local("s3://bucket/served-index")
    index.update("s3://bucket/served").check()
    with serving("s3://bucket/served-index", tmp_path) as server:
        assert server.ask("/api/image", path=first).content == encoded(blobs(1))
        assert [row["keep"] for row in server.reviewed("duplicates")["rows"]] == [True, False]
        change = {"changes": [{"path": first, "keep": False}], "keepers": [{"path": twin}]}
        command = server.ask("/api/decisions", change).json["command"]
        assert "--index s3://bucket/served-index" in command

        new = s3.put("served/c.jpg", encoded(blobs(2)))
        index.update("s3://bucket/served").check()
        server.reaches(index.version)
        assert server.search(encoded(blobs(2))).json["rows"][0]["path"] == new
