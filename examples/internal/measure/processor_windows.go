package measure

import "os"

func processor() string { return os.Getenv("PROCESSOR_IDENTIFIER") }
