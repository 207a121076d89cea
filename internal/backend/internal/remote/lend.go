package remote

import (
	"bytes"
	"io"
	"sync"
)

// Lend calls attempt with a reader of data, and empties the reader if the attempt fails. net/http may go on reading
// the body of a failed request, while the caller reuses data once a later attempt has succeeded.
func Lend(data []byte, attempt func(io.ReadSeeker) error) error {
	body := &lentReader{data: bytes.NewReader(data)}
	err := attempt(body)
	if err != nil {
		body.mutex.Lock()
		defer body.mutex.Unlock()
		body.data.Reset(nil)
	}
	return err
}

type lentReader struct {
	mutex sync.Mutex
	data  *bytes.Reader
}

func (r *lentReader) Read(p []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.data.Read(p)
}

func (r *lentReader) Seek(offset int64, whence int) (int64, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.data.Seek(offset, whence)
}
