package hub

import "regexp"

// urlPassword reaches to the last @, because a mistyped URL's password may hold any character.
var urlPassword = regexp.MustCompile(`(://[^\s:/]*:)[^"\n]*@`)

func redact(text string) string { return urlPassword.ReplaceAllString(text, "${1}xxxxx@") }

// A redactedError hides the passwords of URLs in an error's text. They can come
// from a redirect, a server's message or the caller's transport.
type redactedError struct{ error }

func (e redactedError) Error() string { return redact(e.error.Error()) }
func (e redactedError) Unwrap() error { return e.error }
