from shapes import area

assert area(3, 4) == 12, f"area(3, 4) is {area(3, 4)}, and should be 12"
assert area(5, 1) == 5, f"area(5, 1) is {area(5, 1)}, and should be 5"
