// Package bigfile reads files that may take minutes, and gives up when its context ends.
package bigfile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
)

// Copy writes the content of the file at path to w.
func Copy(ctx context.Context, w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for ctx.Err() == nil {
		if _, err := io.CopyN(w, file, 64<<20); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// SHA256 returns the hash of the file at path, as sha256sum prints it.
func SHA256(ctx context.Context, path string) (string, error) {
	sum := sha256.New()
	if err := Copy(ctx, sum, path); err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
