"""`search`, which ImageIndex and Searcher share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from cbir_spark.api import searches
from cbir_spark.api.hits import Hits
from cbir_spark.api.index_view import Filter, IndexView
from cbir_spark.api.options import Count, MethodName, Probability, public
from cbir_spark.api.part_rows import Box
from cbir_spark.api.queries import Query
from cbir_spark.arrays import ranks
from cbir_spark.methods.profile import Profile


class Searchable(ABC):
    @public
    def search(
        self,
        query: Query,
        *,
        top: Count | None = None,
        alpha: Probability | None = None,
        where: Filter | None = None,
        method: MethodName | None = None,
        profile: Profile | None = None,
        expand: bool = False,
        copies: bool = False,
        examples: bool = False,
        parts: bool = False,
        box: Box | None = None,
    ) -> Hits:
        """Find the indexed images that look like each query image, copy it, or share a part of it.

        Args:
            query: A path, folder or URI; bytes; a PIL image; an array of 0..255 or 0..1;
                `Indexed(path)` for an image in the index; a list of these; or a pandas or Spark
                DataFrame of `path`, and of `content` unless that names a file. Up to 20,000 images
                share the scans.
            top: Results per query. The default is 10, or all with `alpha`, `copies` or `parts`.
            alpha: Keep the results whose p-value is at most this, which is the share of unrelated
                images that pass. For the method classic, it is the level of the papers' tests. With
                `parts`, the default lets one through in a thousand queries, at any size of index.
            where: Search only the rows that meet a SQL condition on the table's columns, such as
                "width >= 1000". In Python, also a Spark column, a list of paths, or a DataFrame
                with a `path` column.
            method: One of $methods. The first is the default. One whose features are optional
                works once the index stores them.
            profile: A file of tuned weights for regions. In Python, also `tune().weights`.
            expand: Reorder the results by the query's nearest neighbours too.
            copies: Only confirmed copies, with how each differs. It does not go with `alpha`,
                `method`, `expand` or `examples`.
            examples: Treat three or more images as one set of examples, by mvv unless
                `method` is mahalanobis or embedding.
            parts: Find where the query, or any part of it, appears: crops, collages, screenshots
                and their originals. It needs the feature set keypoints.
            box: With `parts`, only this area of each query: its left, top, right and bottom, in
                pixels.

        Returns:
            Rows of `query`, `rank`, `path`, `distance` and `p_value`, each query's best first.
            Copies also have `correlation`, `turn`, `mirrored`, `cropped` and `differences`. Parts
            have no `distance`, but a `relation` (the result is the same, contains the query, is
            inside it or overlaps it), an `agreement`, and the shared area's corners in each image's
            own pixels, as `query_outline` and `outline`.

            The result iterates over named rows, shows as a gallery in a notebook, and has
            `join(table)`, `to_pandas()`, `to_spark()`, `to_html()` and `save(location)`.

        Raises:
            CbirError: With one line that says what to put right.

        Example:
            >>> index = ImageIndex(spark, "photo-index")
            >>> for hit in index.search("query.jpg", top=3, where="width >= 100"):
            ...     print(hit.rank, hit.path, hit.p_value)
            >>> copies = index.search("query.jpg", copies=True).to_pandas()
        """
        search = searches.choose(top, alpha, method, profile, expand, copies, examples, parts, box)
        view = self._view
        queries = view.load(query, search.feature_sets, search.query_sets)
        hits = search.run(view, view.narrowed(where), queries).reset_index(drop=True)
        hits.insert(1, "rank", ranks(hits["query"].to_numpy(int)) + 1)
        return search.result(search.title, hits, view, queries)

    @property
    @abstractmethod
    def _view(self) -> IndexView:
        """Of the version that a search would read now."""

    def _translating_errors(self) -> AbstractContextManager[None]:
        return nullcontext()
