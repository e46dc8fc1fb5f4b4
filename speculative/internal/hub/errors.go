package hub

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

var (
	errNoRevision = errors.New("the repository has no such revision")
	errNoFile     = errors.New("the repository has no such file")
	errNotListed  = errors.New("the repository's listing has no such file")
	// errNotFound is a bare 404, which does not say what is missing. It may be a mirror's temporary fault.
	errNotFound = errors.New("not found")
)

func provesAbsence(err error) bool { return errors.Is(err, errNoFile) || errors.Is(err, errNotListed) }
func isNotFound(err error) bool    { return provesAbsence(err) || errors.Is(err, errNotFound) }

// expectingFile makes a bare 404 transient, for a file that is known to exist.
func expectingFile(name string, err error) error {
	if errors.Is(err, errNotFound) {
		return transientError{error: errors.New("the repository has " + name + ", but it was " + err.Error())}
	}
	return err
}

// A transientError is a failure that is worth retrying.
type transientError struct {
	error
	retryAfter time.Duration // as the server asked, or 0
}

func (e transientError) Unwrap() error { return e.error }

// statusError says what a refusal means, and what to do about it.
func statusError(response *http.Response) error {
	answer, sentToken := "the hub answered "+response.Status, false
	if request := response.Request; request != nil {
		answer = request.URL.Host + " answered " + response.Status
		sentToken = request.Header.Get("Authorization") != ""
	}
	message := response.Header.Get("X-Error-Message")
	if message != "" {
		answer += fmt.Sprintf(", with %.200q", message)
	}
	switch code, status := response.Header.Get("X-Error-Code"), response.StatusCode; {
	case code == "GatedRepo":
		return fmt.Errorf("the model is gated; accept its terms on its Hugging Face page, and set HF_TOKEN to a token of that account (%s)", answer)
	case code == "RevisionNotFound":
		return fmt.Errorf("%w (%s)", errNoRevision, answer)
	case code == "EntryNotFound":
		return fmt.Errorf("%w (%s)", errNoFile, answer)
	case status == http.StatusUnauthorized && sentToken && (code == "" || strings.Contains(message, "Invalid credentials")):
		return fmt.Errorf("the token was refused; check HF_TOKEN and HF_PROFILE, or run `hf auth login` (%s)", answer)
	case code == "RepoNotFound", status == http.StatusUnauthorized:
		return fmt.Errorf("it was not found as a folder or on the hub; check the name and, for a private model, HF_TOKEN (%s)", answer)
	case status == http.StatusNotFound:
		return fmt.Errorf("%w (%s)", errNotFound, answer)
	case status == http.StatusForbidden:
		return fmt.Errorf("access denied, since the token lacks permission, or this host does not serve the model (%s)", answer)
	case isTransientStatus(status):
		return transientError{errors.New(answer), retryAfter(response.Header)}
	}
	return errors.New(answer)
}

// explainNoConfig rewords a 404 for the first request, which is for config.json.
func explainNoConfig(err error) error {
	if errors.Is(err, errNotFound) {
		return fmt.Errorf("there is no such folder, model or revision, or it has no %s (%w)", configFile, err)
	}
	return fmt.Errorf("%s is required, but %w", configFile, err)
}
