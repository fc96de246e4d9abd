"""Built-in data sets. Each has a module here, and a project file of the same name in pipelines/projects."""

from thawline.warehouse.sources.base import Source

__all__ = ["SOURCES", "Source"]

SOURCES: dict[str, Source] = {
    "demo": Source("demo"),
    "lastfm": Source("lastfm"),
    "book-crossing": Source("book_crossing"),
    "mind": Source("mind"),
    "dianping": Source("dianping"),
    "ml-100k": Source("ml_100k"),
    "filmtrust": Source("filmtrust"),
    "yelp": Source("yelp"),
    "recbole": Source("recbole", takes_id_fields=True),
}
