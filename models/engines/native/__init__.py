"""The quickest CPU engine: a graph compiled by LLVM into one function that takes a few rows at a time.

ONNX Runtime takes a whole batch through one operation after another. A table's model has hundreds of small
ones, so the time goes on calling them and on memory. Here a block of rows stays in the cache throughout.

`operators` reads the ONNX graph as lazy `values`. `program` decides which of them to store, and along which
axis each loop uses vectors. `steps` cuts a loop's work up, `loops` writes it as LLVM's IR, and `engine`
compiles and calls the result.
"""
