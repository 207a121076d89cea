//go:build unix

package directory

import (
	"io/fs"
	"strconv"
	"syscall"
)

// version is the file's inode, which changes with each write because that renames a new file into place.
func version(info fs.FileInfo) string {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return strconv.FormatUint(stat.Ino, 10)
	}
	return ""
}
