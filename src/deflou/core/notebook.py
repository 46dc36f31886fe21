"""Lets results show themselves in a notebook."""


class Shown:
    def _repr_html_(self) -> str:
        from deflou.report import notebook_html

        return notebook_html(self)
