package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
)

const copyBufferBytes = 256 << 10

var errChecksum = errors.New("checksum mismatch")

// downloadBlob fetches f to path, continuing whatever an earlier run left. The
// file gets that name only once it matches its checksum.
func downloadBlob(ctx context.Context, c *client, f remoteFile, path string, m *meter) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	incomplete := path + ".incomplete"
	for inherited := isFile(incomplete); ; inherited = false {
		err := completeBlob(ctx, c, f, incomplete, m)
		if err == nil {
			break
		}
		if !errors.Is(err, errChecksum) {
			return err
		}
		// The bad bytes may have come from an earlier run. In that case, start again once.
		if removeErr := os.Remove(incomplete); removeErr != nil || !inherited {
			return errors.Join(err, removeErr)
		}
	}
	err := os.Rename(incomplete, path)
	if errors.Is(err, os.ErrNotExist) && isFile(path) {
		return nil // the file system ignores locks, and another process was first
	}
	return err
}

// A partialBlob is the start of a file, and the checksum so far. It writes at
// its own offset and never truncates, so where locks do not work two processes
// merely write the same bytes twice.
type partialBlob struct {
	remoteFile
	file     *os.File
	written  int64
	checksum hash.Hash
	meter    *meter
}

func completeBlob(ctx context.Context, c *client, f remoteFile, path string, m *meter) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	b := &partialBlob{remoteFile: f, file: file, checksum: newChecksum(f), meter: m}
	if err := b.hashExisting(ctx); err != nil {
		return err
	}
	if err := c.get(ctx, f, b.written, f.size, b); err != nil {
		return err
	}
	if got := hex.EncodeToString(b.checksum.Sum(nil)); got != f.etag {
		return fmt.Errorf("%w (expected %s, received %s)", errChecksum, f.etag, got)
	}
	m.advance(f, f.size)
	return file.Sync()
}

// newChecksum returns the hash whose sum is f's etag: SHA-256 for a large file,
// and git's object name for one kept in git itself.
func newChecksum(f remoteFile) hash.Hash {
	if len(f.etag) == 2*sha256.Size {
		return sha256.New()
	}
	checksum := sha1.New()
	checksum.Write(fmt.Appendf(nil, "blob %d\x00", f.size))
	return checksum
}

func (b *partialBlob) hashExisting(ctx context.Context) error {
	const bytesBetweenCancelChecks = 64 << 20
	for ctx.Err() == nil {
		n, err := io.CopyN(b.checksum, b.file, bytesBetweenCancelChecks)
		b.written += n
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (b *partialBlob) Write(data []byte) (int, error) {
	n, err := b.file.WriteAt(data, b.written)
	b.checksum.Write(data[:n])
	b.written += int64(n)
	b.meter.advance(b.remoteFile, b.written)
	return n, err
}
