// Package examples holds small programs that use eaglet, each in a folder of its
// own. Its tests run them as a user would.
package examples
