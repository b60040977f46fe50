// The view of each kind of input, under the name that /models gives as `schema.kind`. A view exports:
//
//   describe(schema)                  a few words on the model's input, for the page's header
//   show(root, model, signal, kept)   fills `root` for one version of a model, until `signal` aborts
//
// `kept` is an object that outlives the version. The view stores the user's work in it, and scores that
// work again when it is shown for the next version.

export * as defects from "./defects/view.js";
export * as image from "./image/view.js";
export * as series from "./series/view.js";
export * as table from "./table/view.js";
export * as text from "./text/view.js";
