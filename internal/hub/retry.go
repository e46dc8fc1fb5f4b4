package hub

import (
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
	maxWait     = time.Minute
)

// patience is how long a client waits for what.
type patience struct {
	statTimeout    time.Duration // for a file's description
	hurriedTimeout time.Duration // for the same, when the cache would do
	stallTimeout   time.Duration // for the next byte of a download
	firstBackoff   time.Duration // before the second attempt; then it doubles
}

func defaultPatience() patience {
	const timeout = 30 * time.Second
	return patience{
		statTimeout:    parseSeconds(os.Getenv("HF_HUB_ETAG_TIMEOUT"), timeout),
		hurriedTimeout: 3 * time.Second,
		stallTimeout:   parseSeconds(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), timeout),
		firstBackoff:   500 * time.Millisecond,
	}
}

// retry repeats attempt while it fails transiently. An attempt that advanced
// starts the count afresh, so a large file survives any number of cuts.
func (p patience) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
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
		backoff := p.firstBackoff << (failures - 1)
		if err := sleep(ctx, max(backoff, transient.retryAfter)+rand.N(backoff/4)); err != nil {
			return err
		}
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
var exhaustedRateLimit = regexp.MustCompile(`\br=0\s*;\s*t=(\d+)`)

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	if match := exhaustedRateLimit.FindStringSubmatch(header.Get("RateLimit")); value == "" && match != nil {
		value = match[1]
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
