// Package layering holds the order of the module's packages, and the tests that keep every
// import from pointing up it, and the docs from naming code that is gone.
package layering
