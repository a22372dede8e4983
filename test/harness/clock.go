package harness

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"
)

// CheckClockShiftSupport returns an error on a platform whose binaries BuildClockShiftedBinary cannot patch.
func CheckClockShiftSupport() error {
	if platform := runtime.GOOS + "/" + runtime.GOARCH; platform != "linux/amd64" {
		return fmt.Errorf("shifting the wall clock requires linux/amd64, not %s", platform)
	}
	return nil
}

// BuildClockShiftedBinary returns the path of a copy of the binary under test in which time.Now is offset ahead. Linux
// has no namespace for the wall clock, and Go does not read it through libc.
func (r *Harness) BuildClockShiftedBinary(offset time.Duration) string {
	content := Must(os.ReadFile(GetBinaryPath()))
	file := Must(elf.NewFile(bytes.NewReader(content)))
	text := file.Section(".text")
	symbols := Must(gosym.NewTable(nil, gosym.NewLineTable(Must(file.Section(".gopclntab").Data()), text.Addr)))
	function := symbols.LookupFunc("time.Now")
	code := content[text.Offset+function.Entry-text.Addr:][:function.End-function.Entry]

	// time.Now converts Unix seconds to seconds since 1885 by adding a 32-bit immediate operand.
	epochSeconds := uint32(-time.Date(1885, time.January, 1, 0, 0, 0, 0, time.UTC).Unix())
	operand := binary.LittleEndian.AppendUint32(nil, epochSeconds)
	if count := bytes.Count(code, operand); count != 1 {
		CheckError(fmt.Errorf("time.Now has %d operands with the value %d, expected 1", count, epochSeconds))
	}
	binary.LittleEndian.PutUint32(code[bytes.Index(code, operand):], epochSeconds+uint32(offset/time.Second))
	path := r.Path("countersign-" + offset.String())
	CheckError(os.WriteFile(path, content, 0o700)) //nolint:gosec // The file must be executable.
	// A child that was forked during the write holds the file open until it calls exec, which causes ETXTBSY.
	r.WaitUntil("the copy to be executable",
		func() bool { return r.TryCommand(NewCommand(path, "help")).ExitCode == 0 })
	return path
}

// SetBinary changes the program that the next Restart runs.
func (p *Process) SetBinary(path string) {
	p.command.Args = slices.Concat([]string{path}, p.command.Args[1:])
}
