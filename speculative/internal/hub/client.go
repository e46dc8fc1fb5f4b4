package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/eaglet/eaglet/internal/fault"
)

const (
	maxRedirects = 10
	// The hub's storage refuses to send more than maxWholeBytes at once, so a
	// larger file is asked for in ranges of rangeBytes.
	maxWholeBytes = 50_000_000_000
	rangeBytes    = 10_000_000_000
)

// A remoteFile is a file at one commit. Its fields are safe as paths.
type remoteFile struct {
	name, commit, etag string
	size               int64
}

func findFile(files []remoteFile, name string) int {
	return slices.IndexFunc(files, func(f remoteFile) bool { return f.name == name })
}

// byteRange returns the Range header that asks for a part of f, or "" for all of it.
func (f remoteFile) byteRange(offset, end int64) string {
	switch {
	case end < f.size || f.size > maxWholeBytes:
		return fmt.Sprintf("bytes=%d-%d", offset, end-1)
	case offset > 0:
		return fmt.Sprintf("bytes=%d-", offset)
	}
	return ""
}

// A client makes the requests for one repository.
type client struct {
	timeouts
	http     *http.Client
	endpoint *url.URL
	repo     string
	token    string
	logger   *slog.Logger

	mu             sync.Mutex
	lastWaitReport time.Time
}

func newClient(opts Options, repo string) (*client, error) {
	endpoint, err := parseEndpoint(opts.Endpoint)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(opts.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the token has a character that no token has")
	}
	httpClient := *opts.Client
	httpClient.CheckRedirect = checkRedirect
	return &client{timeouts: cmp.Or(opts.timeouts, defaultTimeouts()), http: &httpClient, endpoint: endpoint, repo: repo, token: opts.Token, logger: opts.Logger}, nil
}

// parseEndpoint quotes nothing before an @, which may be a password. It refuses an @ after
// the host: a password with a / ? or # in it leaves one there, and part of itself in the host.
func parseEndpoint(text string) (*url.URL, error) {
	endpoint, err := url.Parse(text)
	if err == nil && endpoint.Host != "" && (endpoint.Scheme == "http" || endpoint.Scheme == "https") &&
		!strings.Contains(endpoint.EscapedPath()+endpoint.RawQuery+endpoint.Fragment, "@") {
		return endpoint, nil
	}
	if i := strings.LastIndexByte(text, '@'); i >= 0 {
		return nil, fmt.Errorf("the hub endpoint that ends in %q is not an http or https URL; "+
			"percent-encode special characters in its password, and any @ in its path", text[i:])
	}
	return nil, fmt.Errorf("the hub endpoint %q is not an http or https URL", text)
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	// The hub describes a large file in its redirect to the storage host.
	described := next.Response.Header.Get("X-Linked-Etag") != "" && next.Response.Header.Get("X-Linked-Size") != ""
	if next.Method == http.MethodHead && described || len(via) >= maxRedirects {
		return http.ErrUseLastResponse
	}
	// net/http would keep the token for a subdomain or another port.
	if first := via[0].URL; next.URL.Host != first.Host || next.URL.Scheme != first.Scheme {
		next.Header.Del("Authorization")
	}
	return nil
}

// filePath returns a file's escaped path below the endpoint.
func (c *client) filePath(revision, name string) string {
	return c.repo + "/resolve/" + url.PathEscape(revision) + "/" + strings.ReplaceAll(url.PathEscape(name), "%2F", "/")
}

// send requests a path or, unless byteRange is empty, a part of it. A status of 400 or above is an error.
func (c *client) send(ctx context.Context, method, path, byteRange string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint.String()+"/"+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "eaglet")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges must count the file's own bytes
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, networkError(ctx, "cannot reach "+c.endpoint.Host, err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		_ = response.Body.Close()
		return nil, statusError(response)
	}
	return response, nil
}

func networkError(ctx context.Context, what string, err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL of a storage host is long, and signed
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		if call, ok := errors.AsType[*os.SyscallError](op); ok {
			err = fault.Mark(err, call.Err)
		} else if name, ok := errors.AsType[*net.DNSError](op); ok {
			err = fault.Errorf(err, "%s", name.Err)
		}
	}
	err = fmt.Errorf("%s (%w)", what, cmp.Or(context.Cause(ctx), err))
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return err
	}
	return transientError{error: err}
}

// stat fetches a file's metadata. With hurry, it makes one short attempt.
func (c *client) stat(ctx context.Context, revision, name string, hurry bool) (f remoteFile, err error) {
	err = c.ask(ctx, hurry, func(ctx context.Context) error {
		f, err = c.statOnce(ctx, revision, name)
		return err
	})
	return f, err
}

// statListed describes a file that is known to exist.
func (c *client) statListed(ctx context.Context, revision, name string) (f remoteFile, err error) {
	err = c.ask(ctx, false, func(ctx context.Context) error {
		f, err = c.statOnce(ctx, revision, name)
		return expectingFile(name, err)
	})
	return f, err
}

func (c *client) statOnce(ctx context.Context, revision, name string) (remoteFile, error) {
	response, err := c.send(ctx, http.MethodHead, c.filePath(revision, name), "")
	if err != nil {
		return remoteFile{}, err
	}
	_ = response.Body.Close()
	f := remoteFile{name: name, commit: revision, size: -1}
	if !isCommit(revision) {
		f.commit = firstHeader(response, "X-Repo-Commit")
	}
	etag := cmp.Or(firstHeader(response, "X-Linked-Etag"), response.Header.Get("ETag"))
	f.etag = strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)
	if size, err := strconv.ParseInt(firstHeader(response, "X-Linked-Size"), 10, 64); err == nil {
		f.size = size
	} else if response.StatusCode != http.StatusOK {
		return f, statusError(response)
	} else {
		f.size = response.ContentLength
	}
	switch host := c.endpoint.Host; {
	case !isCommit(f.commit):
		return f, fmt.Errorf("%s does not answer like a hub, since X-Repo-Commit is %q, not a commit", host, f.commit)
	case !etagPattern.MatchString(f.etag):
		return f, fmt.Errorf("%s does not answer like a hub, since the etag %q is not a checksum", host, f.etag)
	case f.size < 0:
		return f, fmt.Errorf("%s does not answer like a hub, since it gives no size", host)
	}
	return f, nil
}

// firstHeader returns the earliest value of a header in a chain of redirects.
func firstHeader(response *http.Response, key string) (value string) {
	for response != nil {
		value = cmp.Or(response.Header.Get(key), value)
		if response.Request == nil {
			break
		}
		response = response.Request.Response
	}
	return value
}

// get copies the bytes of f from offset up to end to w. If the connection breaks, it resumes where it stopped.
func (c *client) get(ctx context.Context, f remoteFile, offset, end int64, w io.Writer) error {
	return c.retry(ctx, func() (advanced bool, err error) {
		before := offset
		for offset < end && err == nil {
			offset, err = c.getPart(ctx, f, offset, end, w)
		}
		return offset > before, expectingFile(f.name, err)
	})
}

// getPart copies as much as one request may bring, and returns how far it came, even with an error.
// It starts at the hub each time, because the storage host's address expires.
func (c *client) getPart(ctx context.Context, f remoteFile, offset, end int64, w io.Writer) (reached int64, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.stallTimeout, func() { cancel(fmt.Errorf("no data for %v", c.stallTimeout)) })
	defer watchdog.Stop()

	rangeEnd := end
	if f.size > maxWholeBytes {
		rangeEnd = offset + min(end-offset, rangeBytes)
	}
	response, err := c.send(ctx, http.MethodGet, c.filePath(f.commit, f.name), f.byteRange(offset, rangeEnd))
	if err != nil {
		return offset, err
	}
	defer func() { _ = response.Body.Close() }()
	position, err := bodyStart(response, offset)
	if err != nil {
		return offset, err
	}
	if response.StatusCode == http.StatusPartialContent { // otherwise the whole file is coming, and would again for each range
		end = rangeEnd
	}
	body, buffer := io.LimitReader(response.Body, end-position), make([]byte, copyBufferBytes)
	for {
		watchdog.Reset(c.stallTimeout)
		n, readErr := body.Read(buffer)
		watchdog.Stop() // a slow disk or progress callback is no stall
		if alreadyHave := max(offset-position, 0); alreadyHave < int64(n) {
			if _, err := w.Write(buffer[alreadyHave:n]); err != nil {
				return offset, err
			}
		}
		if position += int64(n); position == end {
			return end, nil
		}
		if readErr != nil {
			return max(offset, position), networkError(ctx, fmt.Sprintf("cut off at byte %d of %d", position, f.size), readErr)
		}
	}
}

// bodyStart returns where in the file the body begins: before offset if the
// server ignored the range.
func bodyStart(response *http.Response, offset int64) (start int64, err error) {
	switch response.StatusCode {
	case http.StatusOK:
		return 0, nil
	case http.StatusPartialContent:
		given := response.Header.Get("Content-Range")
		if _, err := fmt.Sscanf(given, "bytes %d-", &start); err != nil || start < 0 || start > offset {
			return 0, fmt.Errorf("asked for the bytes from %d, but was given the range %q", offset, given)
		}
		return start, nil
	}
	return 0, statusError(response)
}
