package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"time"
)

const (
	maxAttempts = 5 // in a row without progress
	// maxWait is twice the window of the hub's rate limits.
	maxWait            = 10 * time.Minute
	waitReportInterval = 30 * time.Second
)

// timeouts holds a client's time limits.
type timeouts struct {
	statTimeout    time.Duration // for a file's metadata
	hurriedTimeout time.Duration // for the same, when there is a cached model to fall back to
	stallTimeout   time.Duration // for the next byte of a download
	firstBackoff   time.Duration // before the second attempt; then it doubles
}

func defaultTimeouts() timeouts {
	const timeout = 30 * time.Second
	return timeouts{
		statTimeout:    parseSeconds(os.Getenv("HF_HUB_ETAG_TIMEOUT"), timeout),
		hurriedTimeout: 3 * time.Second,
		stallTimeout:   parseSeconds(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), timeout),
		firstBackoff:   500 * time.Millisecond,
	}
}

// ask retries a request for metadata, with a timeout for each attempt. With hurry, it makes one short attempt.
func (c *client) ask(ctx context.Context, hurry bool, request func(context.Context) error) error {
	attempt := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
		defer cancel()
		return request(ctx)
	}
	if hurry {
		return attempt(min(c.hurriedTimeout, c.statTimeout))
	}
	return c.retry(ctx, func() (bool, error) { return false, attempt(c.statTimeout) })
}

// retry repeats attempt while it fails transiently. An attempt that advanced
// starts the count afresh, so a large file survives any number of cuts.
func (c *client) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
	for failures := 1; ; failures++ {
		advanced, err := attempt()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		transient, ok := errors.AsType[transientError](err)
		if !ok {
			return err
		}
		if advanced {
			failures = 1
		}
		if failures == maxAttempts {
			return fmt.Errorf("%w; gave up after %d attempts", err, maxAttempts)
		}
		if transient.retryAfter > maxWait {
			return fmt.Errorf("%w; try again in %v", err, transient.retryAfter.Round(time.Second))
		}
		// The backoff comes on top of the server's wait, which is rounded to seconds.
		backoff := c.firstBackoff << (failures - 1)
		if err := cmp.Or(c.waitAsAsked(ctx, transient), sleep(ctx, backoff+rand.N(backoff/4))); err != nil {
			return err
		}
	}
}

// waitAsAsked sleeps for as long as the server asked, if it did, and counts down in the log.
func (c *client) waitAsAsked(ctx context.Context, refusal transientError) error {
	for left := refusal.retryAfter; left > 0; left -= waitReportInterval {
		c.reportWait(ctx, left, refusal)
		if err := sleep(ctx, min(left, waitReportInterval)); err != nil {
			return err
		}
	}
	return nil
}

// reportWait logs one line for all the requests that are waiting.
func (c *client) reportWait(ctx context.Context, left time.Duration, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.lastWaitReport) >= waitReportInterval {
		c.lastWaitReport = time.Now()
		c.logger.WarnContext(ctx, "waiting because the hub asked for a delay", "left", left.Round(time.Second), "cause", redactedError{cause})
	}
}

func isTransientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// exhaustedRateLimit matches a RateLimit header with no requests remaining, and
// captures the seconds until it resets.
var exhaustedRateLimit = regexp.MustCompile(`\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// retryAfter prefers the time at which a rate limit resets to Retry-After, as Python's client does.
func retryAfter(header http.Header) time.Duration {
	if match := exhaustedRateLimit.FindStringSubmatch(header.Get("RateLimit")); match != nil {
		return parseSeconds(match[1], 0)
	}
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	return parseSeconds(value, 0)
}

func parseSeconds(text string, fallback time.Duration) time.Duration {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
	return fallback
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
