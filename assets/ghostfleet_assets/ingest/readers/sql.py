"""Builders of DuckDB SQL fragments.

User-supplied text enters a query only as a quoted literal, never as an identifier.
"""

from collections.abc import Iterable
from dataclasses import dataclass

_COMMA_GROUPING_PATTERN = r"-?\d{1,3}((,\d{3}){2,}|(,\d{3})+\.\d+)"
_OTHER_GROUPING_PATTERN = r"-?\d{1,3}((\.\d{3}){2,}|(\.\d{3})+,\d+|(\pZ\d{3})+(,\d+)?)"
# R and Java write an exponent without rounding. A spreadsheet's exponent is "E+", and may round.
_UNROUNDED_EXPONENT_PATTERN = r"-?\d((\.\d+)?e\+0\d|\.\d+E\d\d?)"


@dataclass(frozen=True)
class Column:
    """A SQL expression and its DuckDB type."""

    sql: str
    type: str = "VARCHAR"

    @property
    def text_sql(self) -> str:
        """SQL for the value as trimmed text."""
        return f"trim({self.sql}::VARCHAR)"

    @property
    def number_sql(self) -> str:
        """SQL for the value as a DOUBLE, or NULL.

        If the cast fails, unambiguous digit grouping is removed, and a comma is a decimal point.
        """
        text = f"replace({self.text_sql}, '\u2212', '-')"
        normalized = rf"""CASE
            WHEN regexp_full_match({text}, '{_COMMA_GROUPING_PATTERN}')
                THEN replace({text}, ',', '')
            WHEN regexp_full_match({text}, '{_OTHER_GROUPING_PATTERN}')
                THEN replace(regexp_replace({text}, '[.\pZ]', '', 'g'), ',', '.')
            ELSE replace({text}, ',', '.')
        END"""
        return f"coalesce(try_cast({self.sql} AS DOUBLE), try_cast({normalized} AS DOUBLE))"

    @property
    def integer_text_sql(self) -> str:
        """SQL for the trimmed text, in which an integer written as a float is just its digits."""
        text = self.text_sql
        number = f"try_cast({text} AS DOUBLE)"
        fraction = rf"regexp_extract({text}, '^-?\d\.(\d+)[eE]\+\d+$', 1)"
        is_unrounded = f"""regexp_full_match({text}, '{_UNROUNDED_EXPONENT_PATTERN}')
            OR {fraction} <> '' AND abs({number}) < pow(10, length({fraction}) + 1)"""
        return rf"""CASE
            WHEN NOT regexp_matches({text}, '^-?\d+[.,eE]') THEN {text}
            WHEN regexp_full_match({text}, '-?\d+[.,]0+') THEN regexp_replace({text}, '[.,]0+$', '')
            WHEN ({is_unrounded}) AND {number} % 1 = 0 AND abs({number}) <= {2**53}
                THEN {number}::BIGINT::VARCHAR
            ELSE {text}
        END"""


def quote_literal(value: object) -> str:
    """Return `str(value)` as a SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def quote_list(values: Iterable[object]) -> str:
    """Return `values` as a SQL list of string literals."""
    return f"[{', '.join(map(quote_literal, values))}]"


def quote_paths(paths: Iterable[object]) -> str:
    """Return `paths` as a SQL list with wildcards escaped, because DuckDB globs each path."""
    escapes = {ord(wildcard): f"[{wildcard}]" for wildcard in "*?["}
    return quote_list(str(path).translate(escapes) for path in paths)


def build_read_parquet_sql(paths: Iterable[object]) -> str:
    """Return a table function call that reads the Parquet files at `paths`."""
    return f"read_parquet({quote_paths(paths)}, hive_partitioning = false)"
