package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// Operations, and other numbers of ZooKeeper's protocol.
const (
	zkCreate      int32 = 1
	zkGetChildren int32 = 8
	zkSync        int32 = 9
	zkClose       int32 = -11

	zkAllPermissions int32 = 31
	zkSessionMillis  int32 = 10000

	errNodeExists zkError = -110
)

// zkError is the code with which ZooKeeper refuses a request.
type zkError int32

func (e zkError) Error() string { return fmt.Sprint("ZooKeeper's error ", int32(e)) }

// zookeeper is the client addresses of the members. Each key is a node below the root.
type zookeeper []string

func (members zookeeper) write(ctx context.Context, key string) ([]copyOf, error) {
	return writeToAny(members, key, func(member string) error {
		session, err := openSession(ctx, member, 2*time.Second)
		if err != nil {
			return err
		}
		defer session.close()
		const aclEntries, persistent int32 = 1, 0
		_, err = session.call(zkCreate, "/"+key, "", aclEntries, zkAllPermissions, "world", "anyone", persistent)
		if errors.Is(err, errNodeExists) { // an earlier try went through, and only its answer was lost
			return nil
		}
		return err
	})
}

func (members zookeeper) read(ctx context.Context) (map[copyOf]bool, error) {
	existing := map[copyOf]bool{}
	for _, member := range members {
		keys, err := listNodes(ctx, member)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", member, err)
		}
		for _, key := range keys {
			existing[copyOf{member, key}] = true
		}
	}
	return existing, nil
}

// role uses the four-letter command srvr. A member that is not serving answers it without a mode.
func (zookeeper) role(ctx context.Context, address string) (bool, error) {
	conn, err := dial(ctx, address, time.Second)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return false, err
	}
	answer, err := io.ReadAll(conn)
	if err != nil {
		return false, err
	}
	if !bytes.Contains(answer, []byte("Mode: ")) {
		return false, fmt.Errorf("srvr answered %q", answer)
	}
	return bytes.Contains(answer, []byte("Mode: leader")), nil
}

// listNodes returns what one member has, after it has applied all that the leader had committed.
func listNodes(ctx context.Context, member string) ([]string, error) {
	session, err := openSession(ctx, member, 10*time.Second)
	if err != nil {
		return nil, err
	}
	defer session.close()
	if _, err := session.call(zkSync, "/"); err != nil {
		return nil, err
	}
	const watch = false
	answer, err := session.call(zkGetChildren, "/", watch)
	if err != nil {
		return nil, err
	}
	var count uint32
	if err := binary.Read(answer, binary.BigEndian, &count); err != nil {
		return nil, err
	}
	var names []string
	for range count {
		name, err := readSized(answer)
		if err != nil {
			return nil, err
		}
		names = append(names, string(name))
	}
	return names, nil
}

type zkSession struct {
	conn     net.Conn
	requests int32
}

func openSession(ctx context.Context, address string, timeout time.Duration) (*zkSession, error) {
	conn, err := dial(ctx, address, timeout)
	if err != nil {
		return nil, err
	}
	s := &zkSession{conn: conn}
	const protocolVersion, lastSeen, newSession, password = int32(0), int64(0), int64(0), ""
	if _, err := s.exchange(protocolVersion, lastSeen, zkSessionMillis, newSession, password); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *zkSession) close() {
	_, _ = s.call(zkClose) // a session that is not closed expires
	_ = s.conn.Close()
}

// call returns the answer without its header.
func (s *zkSession) call(operation int32, fields ...any) (io.Reader, error) {
	s.requests++
	answer, err := s.exchange(append([]any{s.requests, operation}, fields...)...)
	if err != nil {
		return nil, err
	}
	var header struct {
		Request     int32
		Transaction int64
		Code        zkError
	}
	if err := binary.Read(answer, binary.BigEndian, &header); err != nil {
		return nil, err
	}
	if header.Code != 0 {
		return nil, header.Code
	}
	return answer, nil
}

// exchange sends one message and receives one. A field is a string, a bool or an integer of fixed size.
func (s *zkSession) exchange(fields ...any) (io.Reader, error) {
	var message []byte
	for _, field := range fields {
		if text, ok := field.(string); ok {
			field = sized([]byte(text))
		}
		var err error
		if message, err = binary.Append(message, binary.BigEndian, field); err != nil {
			return nil, err
		}
	}
	if _, err := s.conn.Write(sized(message)); err != nil {
		return nil, err
	}
	answer, err := readSized(s.conn)
	return bytes.NewReader(answer), err
}

// sized puts the length before the data, as the protocol does for messages and for strings.
func sized(data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...) //nolint:gosec // messages are short
}

func readSized(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}
