"""The local web page. It takes uploads and shows what `cohort` makes of them."""
