//go:build !unix

package directory

import "io/fs"

func version(fs.FileInfo) string { return "" }
