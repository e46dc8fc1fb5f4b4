package hub

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// A repoCache is one repository's part of the cache:
//
//	models--OWNER--NAME/refs/REVISION          the commit that a branch or tag was last seen at
//	models--OWNER--NAME/blobs/ETAG             a file's content, verified
//	models--OWNER--NAME/blobs/ETAG.incomplete  the start of it
//	models--OWNER--NAME/snapshots/COMMIT/PATH  a relative link to the blob
//	models--OWNER--NAME/.no_exist/COMMIT/PATH  Python's record that the commit has no such file
//	models--OWNER--NAME/.absent/COMMIT/PATH    the same, confirmed by this package
//	models--OWNER--NAME/trees/COMMIT.json      the commit's files, if Python has listed them
//	.locks/models--OWNER--NAME/ETAG.lock       held while writing the blob
type repoCache struct {
	dir, lockDir string
}

func newRepoCache(cacheDir, repo string) repoCache {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return repoCache{dir: filepath.Join(cacheDir, folder), lockDir: filepath.Join(cacheDir, ".locks", folder)}
}

func (c repoCache) refPath(revision string) string { return filepath.Join(c.dir, "refs", revision) }
func (c repoCache) blobPath(etag string) string    { return filepath.Join(c.dir, "blobs", etag) }
func (c repoCache) lockPath(etag string) string    { return filepath.Join(c.lockDir, etag+".lock") }

func (c repoCache) hasBlob(f remoteFile) bool {
	info, err := os.Stat(c.blobPath(f.etag))
	return err == nil && info.Size() == f.size
}

// commit returns the commit that revision was last seen at, or "".
func (c repoCache) commit(revision string) string {
	if isCommit(revision) {
		return revision
	}
	if commit := readText(c.refPath(revision)); isCommit(commit) {
		return commit
	}
	return ""
}

// setCommit writes only a change, so that a complete cache may be read-only.
func (c repoCache) setCommit(revision, commit string) error {
	if c.commit(revision) == commit {
		return nil
	}
	return replace(c.refPath(revision), func(temporary string) error {
		return os.WriteFile(temporary, []byte(commit), 0o666)
	})
}

// usableSnapshot returns the snapshot of revision if it has a configuration and
// all its weights, and otherwise an error that says what is missing.
func (c repoCache) usableSnapshot(revision string) (snapshot, error) {
	s := snapshot{cache: c, commit: c.commit(revision)}
	if s.commit == "" {
		return s, fmt.Errorf("revision %s is not in the cache at %s", revision, c.dir)
	}
	return s, s.checkUsable()
}

// replace has create make a file under a temporary name, then renames it to
// path, so that no reader sees it half made.
func replace(path string, create func(temporary string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temporary := path + "." + rand.Text()[:8] + ".tmp"
	defer func() { _ = os.Remove(temporary) }()
	if err := create(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
