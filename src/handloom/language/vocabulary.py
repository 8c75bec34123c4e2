"""Things that hands handle, in a kitchen, a home, an office, a workshop and a garden.

Each entry is the word that captions use, then other looks of the same thing.
"""

_ENTRIES = """
cup, mug, paper cup, drinking glass; bottle, water bottle, soda bottle, wine bottle; spray bottle; jar; can, tin can;
bowl; plate; pan, frying pan; pot, saucepan; lid; kettle; jug; teapot; tray; cutting board; colander; knife; fork;
spoon, wooden spoon, ladle; spatula; whisk; tongs; chopsticks; peeler; grater; rolling pin; scissors; sponge;
cloth, towel, rag; paper towel, tissue; brush, paintbrush; broom; mop; dustpan; bucket; soap; tap, kitchen faucet;
container, plastic food container; box, cardboard box; carton; bag, plastic bag; packet, wrapper; basket; bin;
apple; orange; banana; lemon; grape; strawberry; tomato; potato; onion; garlic; carrot; cucumber; pepper, bell pepper;
courgette; lettuce; cabbage; mushroom; broccoli; egg; bread; sandwich; dough; cheese; meat; fish; pasta; cake; biscuit;
drawer; door, cupboard door, fridge door; knob; switch; handle;
book; notebook; paper, sheet of paper, envelope; card, playing card; pen, pencil, marker; eraser; ruler; stapler;
tape, roll of tape; glue; phone, smartphone; tablet; laptop; keyboard; mouse, computer mouse; remote, remote control;
cable, usb cable; plug, charger; power strip; battery; headphones; camera; watch; glasses, eyeglasses; key;
wallet; coin; shirt, t-shirt; trousers; sock; shoe; hat; glove; pillow; blanket; hanger; iron, clothes iron;
comb; toothbrush; tube;
hammer; screwdriver; wrench; pliers; drill; saw; screw, bolt; nail; wire; rope; pipe; plank; brick; needle; yarn;
toy, plush toy, toy car, doll; ball; block, cube, lego brick; dice; puzzle piece; guitar; candle; lighter;
plant, potted plant; flower; shovel; hose; watering can; stone; stick
"""
THINGS = [tuple(look.strip() for look in entry.split(",")) for entry in _ENTRIES.split(";")]
# What a crop shows when the hand holds nothing.
NOTHING = ("an empty hand", "a bare hand resting on a table", "a hand making a gesture", "two empty hands", "an arm")
